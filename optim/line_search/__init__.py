"""Line searches, and the methods that choose a direction and then search along it."""
