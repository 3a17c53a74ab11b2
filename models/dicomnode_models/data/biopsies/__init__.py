"""Reads a site's table of biopsy results, and matches it with the site's studies."""
