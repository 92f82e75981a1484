"""The loop: propose, criticise, race, analyse, select, confirm."""
