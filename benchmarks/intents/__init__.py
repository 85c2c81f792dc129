"""The results page's tables of intents and slots learned month by month."""
