"""Other programs' feeds: C37.118, VILLASnode and Telegraf."""
