"""Will a language model fit, how fast will it answer, and what is the cheapest way to serve it?"""
