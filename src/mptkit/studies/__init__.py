"""One script for each paper, written against the public interface alone."""
