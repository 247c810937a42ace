"""The checks that an optimizer's file needs for its settings. A user's copy of such a file needs them too."""

from minidl.validation import choose, require_whole, within

__all__ = ["choose", "require_whole", "within"]
