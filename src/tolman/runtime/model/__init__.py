"""What a policy computes: an encoder, a body and a head, or a hierarchy of two such networks."""
