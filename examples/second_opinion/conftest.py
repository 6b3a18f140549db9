pytest_plugins = ["coevo_plugins.testing.fixtures"]
