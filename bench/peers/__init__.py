"""The same cases in minidl and in each peer library."""
