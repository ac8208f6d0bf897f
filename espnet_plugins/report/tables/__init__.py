"""Result tables in Markdown, CSV and LaTeX."""
