"""The public functions and results. They resolve paths and catalogue names, and delegate the rest."""
