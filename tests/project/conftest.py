# It needs PyTorch, so it runs only when it is named, as `make test-embed` does.
collect_ignore = ["test_pretrained_tutorial.py"]
