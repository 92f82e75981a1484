import os

WEATHER_DIR = "weather"
STEP_MINUTES = 30
SETPOINT_K = 294.15
FROST_K = 283.15

# For downloading new forecasts. The simulator does not need it.
WEATHER_API_KEY = os.environ.get("WEATHER_API_KEY", "")
