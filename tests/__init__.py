"""The tests, by subject. As a package, so that tests/minimal does not hide the real minimal."""
