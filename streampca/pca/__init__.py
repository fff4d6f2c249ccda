"""PCA of anything that streams rows. It knows no store and no file."""
