"""Long runs against `topowatch serve` on a real broker: kills, bad messages, memory and throughput."""
