"""Records what a user's program computes, from inside its process.

That process may be another Python with other packages, so this package imports only the standard library, NumPy and
the framework that the program has imported. It judges nothing: it hands events to a sink.
"""
