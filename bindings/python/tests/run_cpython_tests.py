"""Runs CPython's own thread-pool tests on this executor. They come from Debian's libpython3.11-testsuite."""

import concurrent.futures
import inspect
import re
import sys
import unittest

import futuretask

concurrent.futures.ThreadPoolExecutor = futuretask.ThreadPoolExecutor

from test import test_concurrent_futures as theirs  # noqa: E402


def reason_to_leave_out(test):
    source = inspect.getsource(getattr(test, test._testMethodName))
    if private := re.search(r"executor\.(_(?!max_workers)\w+)|\be\.(_\w+)", source):
        return f"reads the private attribute {private[1] or private[2]}"
    if "assert_python_ok" in source:
        return "starts an interpreter that imports the standard executor"
    return None


suite = unittest.TestSuite()
for name, case in vars(theirs).items():
    if name.startswith("ThreadPool") and issubclass(case, unittest.TestCase):
        for test in unittest.defaultTestLoader.loadTestsFromTestCase(case):
            if reason := reason_to_leave_out(test):
                print(f"left out {name}.{test._testMethodName}: {reason}")
            else:
                suite.addTest(test)
result = unittest.TextTestRunner().run(suite)
sys.exit(not result.wasSuccessful() or result.testsRun < 30)
