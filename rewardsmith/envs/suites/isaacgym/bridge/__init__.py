"""The code that runs beside Isaac Gym, under Python 3.8. It imports nothing of rewardsmith from outside this folder."""
