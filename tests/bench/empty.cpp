// A preload that does nothing: the least that any preload costs.
