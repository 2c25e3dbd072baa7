"""Starting a run from a rule: cloning it, and handing over to learning from rewards."""
