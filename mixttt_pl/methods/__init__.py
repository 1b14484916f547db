"""The methods: a file for each paper, and auto/ for our own."""
