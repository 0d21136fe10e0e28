"""The one transactional store, and the files published from it."""
