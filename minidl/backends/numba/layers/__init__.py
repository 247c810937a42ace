"""The fast twin of each built-in layer. The equations are in the file of the same name in `minidl.layers`."""

from importlib import import_module
from pkgutil import iter_modules

for module in iter_modules(__path__):  # each twin enters itself in `base.TWINS`
    import_module(f"{__name__}.{module.name}")
