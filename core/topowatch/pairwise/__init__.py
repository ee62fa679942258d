"""Undirected networks in which a response is a weighted sum over neighbours: the games and sine."""
