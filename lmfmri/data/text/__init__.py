"""Text, tables and matrices, as people save them."""
