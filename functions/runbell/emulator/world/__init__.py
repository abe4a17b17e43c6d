"""The jobs that the emulator holds, and what time does to them."""
