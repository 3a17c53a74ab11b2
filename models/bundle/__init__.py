"""The shipped model bundle. Data only; see LICENSE.md for its terms."""
