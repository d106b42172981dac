"""Tables that users write: reading and editing, and one module per kind of table."""
