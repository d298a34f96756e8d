"""All that knows Ray: joining or starting a cluster, its actors, and the queues in front of them."""
