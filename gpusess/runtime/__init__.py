"""From a graph and a request to results: flatten, place, schedule, trace and execute."""
