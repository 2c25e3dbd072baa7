"""What makes an environment of another form fit: Atari, Gymnax, JAX environments and goals."""
