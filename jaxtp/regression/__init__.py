"""The limit as a regressor on a table, in the table's own units."""
