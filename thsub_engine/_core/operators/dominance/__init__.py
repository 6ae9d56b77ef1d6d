"""The structures that keep a skyband, and its rows' scores, current as rows come and go."""
