"""What every part of the harness stands on. It imports none of them."""
