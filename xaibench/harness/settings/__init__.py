"""What the user asks for: suites, their entries, plugins, and the software that runs them."""
