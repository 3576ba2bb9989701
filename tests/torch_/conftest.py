def pytest_configure(config):
    config.addinivalue_line("markers", "pretrained: downloads a model; run with -m pretrained")
