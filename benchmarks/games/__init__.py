"""Games: tic-tac-toe and Connect Four by self-play, and cooperation in the particle worlds."""
