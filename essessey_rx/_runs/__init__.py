"""A pipeline on its way to a Publisher: the last stage, and what starts, stops and awaits it."""
