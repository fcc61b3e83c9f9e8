"""The browser app. It calls only the public interface."""
