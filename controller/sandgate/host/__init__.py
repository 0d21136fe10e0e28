"""Makes a machine ready and keeps the local stack running: packages, engine, images, processes."""
