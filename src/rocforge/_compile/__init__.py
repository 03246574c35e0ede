"""The compiler launcher.

It starts thousands of times, under the Python that is being built for. So these modules are
copied into each build, import only a little of the standard library, and keep to Python 3.8's syntax.
"""
