"""The game of unequal learners, solved through its potential."""
