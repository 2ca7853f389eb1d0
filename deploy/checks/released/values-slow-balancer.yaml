# For cloud balancers that send straight to pods and take up to a minute to hear that one is
# leaving. Parked polls are still released the moment a pod is told to stop.
drain:
  delaySeconds: 70

# They are as slow to take a new pod in.
minReadySeconds: 45
