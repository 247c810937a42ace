"""`minidl reproduce`: the paper's experiments, figures and claims."""
