//! Paddock's load-test harness.
