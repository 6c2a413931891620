"""Result files, figures and the report."""
