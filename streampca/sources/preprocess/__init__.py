"""From a decoded picture to the store's size, colour and depth."""
