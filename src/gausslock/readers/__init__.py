"""Each package turns one kind of input into views."""
