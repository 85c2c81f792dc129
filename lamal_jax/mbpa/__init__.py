"""MbPA++ (d'Autume et al. 2019): BERT with an episodic memory, sparse replay and local adaptation."""
