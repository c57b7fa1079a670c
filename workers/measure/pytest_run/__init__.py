"""Runs a build's pytest tests on the host, against the job's phone, and makes a case of each.

Design decisions:

- A pytest suite's results come from a plugin inside pytest, which writes a line as each test begins and ends. JUnit XML
  is written last, so a crash would lose all of it.
- The base's tests run only after a failure, and then all of them, since a test may fail only after others. Otherwise
  they are only listed, to show which have gone.

The results:

- A test, its set-up or its tear-down failed, or a module could not be collected: failed. The base's tests then run too.
- It also fails on the base or the baseline, or that side broke before the test: no verdict, unless `known_failures`
  lists it.
- A test crashed pytest, or took longer than `measure.timeout_s`: failed. The tests after it have no verdict.
- pytest found no test, or could not start, or a module lacks a package: no verdict. It is failed if the base does not
  share the fault.
- A test was skipped, its marker does not match, or only the base has it: listed as not tested. A cell whose tests were
  all skipped on every phone has no verdict.
- An `xfail` test failed: a known failure.
- The phone was lost, or rebooted: the job is tried again, and a head that always reboots it fails. So a test cannot
  reboot its phone.
"""
