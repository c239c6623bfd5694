"""ADB: through the server of the user's adb, or directly over TCP or USB."""
