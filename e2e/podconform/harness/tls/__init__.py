"""A webhook's certificates: reading, issuing and replacing them."""
