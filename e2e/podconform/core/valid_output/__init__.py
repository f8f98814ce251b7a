"""The pods that the group `valid-output` sends, and its rules for what a mutated pod still means."""
